"""Sending verified images, and the store, to other places.

push              an image to a registry, and the tags that move
attachments       the project and the SBOM that go with it; sbom writes the latter
sign              its cosign signature
enroot_reference  the name under which enroot can fetch it
shared_store      a lock's inputs and artefacts to the team's store
"""
