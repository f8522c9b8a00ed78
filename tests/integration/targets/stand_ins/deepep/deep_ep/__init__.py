import deep_ep_cpp  # noqa: F401
