lockstep_test(settings_test SOURCES settings_test.cpp LINK lockstep_settings ZLIB::ZLIB)
target_compile_definitions(settings_test PRIVATE "SETTINGS_PAGE=\"${PROJECT_SOURCE_DIR}/docs/reference/settings.md\"")
