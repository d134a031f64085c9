"""Two checksums of the system's zlib, over 64 KiB. Needs zlib's headers (zlib1g-dev)."""

from instrbench import Timer

checksums = [
    Timer(
        f"keep({name}(1, data, sizeof data));",
        setup="static unsigned char data[65536];",
        global_setup="#include <zlib.h>",
        language="c",
        flags=["-lz"],
        label=name,
    )
    for name in ("adler32", "crc32")
]
