add_library(gg_base src/bf16.c src/blocks.c src/cast.c src/codebook_blocks.c src/fp16.c
  src/types.c)
add_library(gg::base ALIAS gg_base)
set_target_properties(gg_base PROPERTIES EXPORT_NAME base DEFINE_SYMBOL GG_BASE_BUILD)
target_include_directories(gg_base PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_options(gg_base PRIVATE -pedantic)
target_link_libraries(gg_base PRIVATE $<BUILD_INTERFACE:gg_options> $<$<BOOL:${UNIX}>:m>)
