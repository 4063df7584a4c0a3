# A line for each NAME.cpp that defines add_NAME. The first model is the default.
set(names
  classifiers
  two_tower
  deepspeech2
  tacotron2
)

list(TRANSFORM names REPLACE ".+" "void add_\\0(BuiltInModels&)" OUTPUT_VARIABLE declarations)
list(TRANSFORM names REPLACE ".+" "add_\\0(models)" OUTPUT_VARIABLE calls)
configure_file(built_in.cpp.in built_in.cpp @ONLY)

list(TRANSFORM names APPEND .cpp OUTPUT_VARIABLE sources)
lockstep_library(lockstep_built_in
  SOURCES ${sources} "${CMAKE_CURRENT_BINARY_DIR}/built_in.cpp"
  PUBLIC lockstep_input lockstep_models)
target_link_libraries(lockstep_built_in PRIVATE lockstep_deepspeech2 lockstep_tacotron2)
target_sources(lockstep_built_in PRIVATE recommender.cpp)
