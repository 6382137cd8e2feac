# cmake -B build -DLIBTORCH=DIR -DPASSANT_LIB=DIR && cmake --build build && build/example
# LIBTORCH contains libtorch's lib and include, and PASSANT_LIB contains libpassant_torch_ops.so.
cmake_minimum_required(VERSION 3.18)
project(example CXX)

find_library(PASSANT_OPS passant_torch_ops HINTS ${PASSANT_LIB} REQUIRED)
add_executable(example example.cpp)
target_compile_features(example PRIVATE cxx_std_20)
target_include_directories(example PRIVATE ../../include)
target_link_libraries(example PRIVATE ${PASSANT_OPS})

# With a full libtorch, find_package(Torch) can replace these three lines.
target_include_directories(example SYSTEM PRIVATE ${LIBTORCH}/include)
target_link_directories(example PRIVATE ${LIBTORCH}/lib)
target_link_libraries(example PRIVATE torch_cpu c10)
