"""Outside programs and servers. No other package starts a process or opens a socket."""
