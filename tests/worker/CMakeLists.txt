foreach(folder connect launch membership plan report settings state status trainer)
  add_subdirectory(${folder})
endforeach()
