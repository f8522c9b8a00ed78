description: Kimi-K3, 2 prefill and 2 decode MI300X nodes over MoRIIO; needle in a haystack
extends: _kimik3-mi300x
target: kimik3-mi300x
