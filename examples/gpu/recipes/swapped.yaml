description: The accident that must not pass, in which an edited kernel comes before the image's
extends: quick.yaml
services:
  server:
    mounts: [{source: edited, destination: /edited}]
    env: {PYTHONPATH: /edited}
