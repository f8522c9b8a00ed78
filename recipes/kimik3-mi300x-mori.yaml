description: The same as kimik3-mi300x, in the image without UCX, RIXL and DeepEP
extends: _kimik3-mi300x
target: kimik3-mi300x-mori
