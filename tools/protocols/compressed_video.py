"""The recorded presentations as H.264 sub-streams, in colour and grey. Requires ffmpeg."""

from tools.protocols.transcoding import RATE_CONTROL_OPTIONS, STREAM_FILTERS, encode_camera_streams
from tools.protocols.video_presentations import list_clips, print_unlock_rate, train_recognizer


def run_protocol(data_directory, work_directory):
    """Print the unlock rates of live presentations at 512 kbit/s, and attacks in every encoding."""
    recognizer = train_recognizer(data_directory, work_directory)

    def print_encoded_unlock_rate(kind, filter_name, rate_names):
        streams = [
            stream
            for clip in list_clips(data_directory, kind)
            for stream in encode_camera_streams(clip, [filter_name], rate_names).values()
        ]
        print_unlock_rate(f"{kind}, {filter_name}, {' '.join(rate_names)}", recognizer, streams)

    print_encoded_unlock_rate("live", "colour", ["512k"])
    for filter_name in STREAM_FILTERS:
        for attack_type in ("screen", "print"):
            print_encoded_unlock_rate(attack_type, filter_name, RATE_CONTROL_OPTIONS)
