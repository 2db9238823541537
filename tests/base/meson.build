suites += {'base': [files('numbers.c'), []]}
