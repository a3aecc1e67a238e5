from edgeface.bench.processes import ProcessMemory


def test_anonymous_memory_includes_shared_memory_but_not_mapped_files():
    status = "VmHWM:\t9216 kB\nRssAnon:\t2048 kB\nRssFile:\t4096 kB\nRssShmem:\t1024 kB\n"
    assert ProcessMemory.from_proc_status(status) == ProcessMemory(
        peak_resident_megabytes=9, anonymous_megabytes=3
    )
