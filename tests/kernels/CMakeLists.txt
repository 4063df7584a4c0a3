lockstep_test(cpu_rows_test SOURCES cpu_rows_test.cpp LINK lockstep_kernels)
