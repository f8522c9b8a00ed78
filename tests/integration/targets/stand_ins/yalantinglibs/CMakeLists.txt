cmake_minimum_required(VERSION 3.15)
project(yalantinglibs NONE)
file(WRITE ${CMAKE_BINARY_DIR}/yalantinglibsConfig.cmake "")
install(FILES ${CMAKE_BINARY_DIR}/yalantinglibsConfig.cmake DESTINATION lib/cmake/yalantinglibs)
