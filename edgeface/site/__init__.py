"""A site: its database of people and access rights, and the admin actions on it.

`site_discovery` opens a `Site`. The actions are in `people`, `groups`, `deliveries`, `membership`,
`enrolment`, `person_erasure`, `doors` and `publishing`; the commands, the console and the API all
call those. `training`, `image_evaluation` and `guided_capture` import the trainer, so the action
modules import them lazily.
"""
