"""A small base, cut from the bootstrapped one, for tests that move images between engines and registries.

It has no CA certificates, and a stack must build on it all the same.
"""

from small_runs import BASE

SMALL_BASE = "shake-test/small:1"

_ARCHIVE = r"""
cd /; library=opt/python/lib/python3.10
programs="/opt/python/bin/python3.10 $(printf '/bin/%s ' sh chmod find grep xargs nproc cat true)"
linked=$(ldd $programs $library/lib-dynload/*.so | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | xargs realpath -s)
mkdir -p /small/tmp /small/etc /small/root /small/usr/local/bin /small/opt/python/bin
echo root:x:0:0::/root:/bin/sh > /small/etc/passwd; ln -s python3.10 /small/opt/python/bin/python3
tar -ch --exclude=idlelib --exclude=ensurepip --exclude=lib2to3 --exclude=setuptools --exclude='_test*' \
    --exclude='*tk*' --exclude='*tcl*' --exclude='*X11*' --exclude='*icu*' $library $programs $linked \
    $(ls /lib/*/lib[dr][lt].so.? /lib/*/libgcc_s.so.1) | tar -xC /small
tar -cC /small .
"""


def small_base(engine):
    """Make it unless the engine has it. Returns its name."""
    client = engine.client
    if not client.images.list(SMALL_BASE):
        container = client.containers.create(BASE, ["sh", "-c", _ARCHIVE], network_mode="none")
        try:
            output = container.attach(stream=True, stderr=False)
            container.start()
            archive = b"".join(output)
        finally:
            container.remove(force=True)
        changes = ["ENV PATH=/opt/python/bin:/usr/local/bin:/bin", "LABEL org.stackshake=base"]
        client.api.import_image_from_data(archive, *SMALL_BASE.split(":"), changes)
    return SMALL_BASE
