lockstep_test(report_test SOURCES report_test.cpp LINK lockstep_report)
