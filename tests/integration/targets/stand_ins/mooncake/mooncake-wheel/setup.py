from setuptools import setup

setup(packages=["mooncake"], package_data={"mooncake": ["*"]}, has_ext_modules=lambda: True)
