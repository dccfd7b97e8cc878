tutti_test(test_fake_gpus ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_fake_gpus.py -v)
