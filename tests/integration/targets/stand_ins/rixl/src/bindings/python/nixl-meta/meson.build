uv = find_program('uv', required: false)
if uv.found()
    custom_target(output: 'nixl.whl', command: [uv, 'build', '--wheel'], build_by_default: true)
endif
