import os


def master():
    os.execl(os.path.join(os.path.dirname(__file__), "mooncake_master"), "mooncake_master")
