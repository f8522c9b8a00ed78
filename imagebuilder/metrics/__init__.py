"""Reading what a benchmark client wrote, and deciding whether the benchmark succeeded.

Each kind of output has a reader: vllm.py, aiperf.py, needle.py and plain_json.py.

To add a format:

1. Write a module here with a `read` function, as reader.py describes. needle.py is a short example.
   For a client that measures serving, fill in a `Summary` of serving.py, as aiperf.py does.
2. Add an entry to `FORMATS` in formats.py.
3. Add its name to `MetricsFormat` in model/plan.py, so that a recipe may choose it.
4. Describe the client's options in plan/known_clients.py. The planner then varies its seed between
   cells, and tells the reader how long the answers must be.
"""
