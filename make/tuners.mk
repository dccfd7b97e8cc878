# The tuners' decision time, and the measurements behind the sample model.
.PHONY: bench-tuners sample-model
bench-tuners: all
	@cmake --build $(BUILD) --target bench_tuner_decision
	$(BUILD)/bench/tuner_decision $(BUILD)/lib

sample-model: all
	@scripts/ensure-packages python3=python3
	python3 -B bench/fit_sample_model.py --build $(BUILD) --output plugins/model/sample.model
