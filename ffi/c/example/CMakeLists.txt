# cargo build --release -p qgemm-c
# cmake -S ffi/c/example -B target/example && cmake --build target/example
cmake_minimum_required(VERSION 3.18)
project(qgemm_example C)

set(QGEMM_LIBRARIES "${CMAKE_CURRENT_SOURCE_DIR}/../../../target/release" CACHE PATH "Where cargo put libqgemm")
# Without the toolkit, the programs are for QGEMM_DEVICE=sim.
find_package(CUDAToolkit)
find_package(Threads REQUIRED)

function(add_example name library)
  add_executable(${name} main.c)
  target_include_directories(${name} PRIVATE ../include)
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  target_link_libraries(${name} "${QGEMM_LIBRARIES}/${library}" Threads::Threads ${CMAKE_DL_LIBS} m)
  if(CUDAToolkit_FOUND)
    target_compile_definitions(${name} PRIVATE ON_GPU)
    target_link_libraries(${name} CUDA::cudart)
  endif()
endfunction()

add_example(example_static libqgemm.a)
# The archive has unused functions that would otherwise need the driver's library to link.
target_link_options(example_static PRIVATE -Wl,--gc-sections)
add_example(example_shared libqgemm.so)
