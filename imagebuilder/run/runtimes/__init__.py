"""Container runtimes, which start the containers of one node. runtime.py says what one must do."""
