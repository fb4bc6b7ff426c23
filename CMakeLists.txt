cmake_minimum_required(VERSION 3.24)
project(cfrec_fast LANGUAGES CXX)

set(CFREC_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO, ON or OFF")
if(DEFINED ENV{CFREC_CUDA})
  set(CFREC_CUDA $ENV{CFREC_CUDA})
endif()
string(TOUPPER "${CFREC_CUDA}" CFREC_CUDA)
option(CFREC_RETRY "Set by pyproject.toml when a first build has failed")
option(CFREC_DEVELOP "Only this machine's best SIMD level, and each file of csrc/kernels by itself")
option(CFREC_STAND_IN "Only the CUDA sources for the host, which `pytest --stand-in` asks for")

add_compile_options(-std=c++20)  # CMAKE_CUDA_STANDARD knows 20 only from CMake 3.25.2 on
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
if(NOT CMAKE_CROSSCOMPILING)
  set(interpreter Interpreter)
endif()
find_package(Python REQUIRED COMPONENTS ${interpreter} Development.Module)
include_directories(csrc)
file(GLOB kernels CONFIGURE_DEPENDS csrc/kernels/*.cpp)

function(add_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  install(TARGETS ${name} DESTINATION cfrec_fast)
endfunction()

add_library(call OBJECT csrc/bindings/call.cpp)
target_link_libraries(call PRIVATE Python::Module)

if(CFREC_STAND_IN)
  add_subdirectory(tests/stand_in)
  return()
endif()
add_subdirectory(csrc/cuda)  # first, since it takes longest
add_subdirectory(csrc/cpu)
