# Long runs of what the tests run briefly. docs/guarantees.md says what each shows.

.PHONY: stress soak exits allocations

stress: $(VENV)/has-ewp $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m stress.rounds $(ARGS)

soak: $(VENV)/has-ewp $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m stress.soak $(ARGS)

exits: $(VENV)/has-ewp $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m stress.exits $(ARGS)

allocations: $(VENV)/has-ewp $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m stress.allocations
