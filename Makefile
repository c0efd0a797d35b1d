PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: test-slow test-quick test-hosts test-gpu test-simulated test-windows test-arm bench-gpu report-gpu demo test lint fuzz bench bench-science reference

demo: $(VENV)/.demo  ## Train a small network on handwritten digits
	$(BIN)/python examples/digits_mlp.py -b cpu

test: $(VENV)/.dev  ## Run the tests but the slow ones; add pytest's options with ARGS="..."
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

test-slow: $(VENV)/.dev  ## Run the rest: long sweeps, MPI jobs and whole architectures
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

# A little of every stage, from the axes to the native call.
QUICK = graph passes verify compiler/test_entries.py cpu/test_tiles.py \
  schedule/test_spellings.py schedule/test_tables.py schedule/test_symbolic_sizes.py \
  ops/test_derivatives.py ops/test_op_corners.py ops/test_scan.py ops/test_conv_and_pool.py \
  functions/test_cond.py functions/test_while_loop.py functions/test_substitute.py \
  nn/test_dense_layers.py nn/test_attention_layer.py nn/test_normalization_layers.py \
  optimizers/test_optimizer_calls.py training/test_loops.py training/test_weights.py \
  training/test_namesakes.py transformers/test_calling.py transformers/test_faults.py \
  transformers/test_ordering.py transformers/test_summary.py gpu/test_gpu_simulation.py \
  hetr/test_hetr_alone.py onnx_frontend/test_onnx_files.py

test-quick: $(VENV)/.dev  ## Run a sample of the tests, in under a minute
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(addprefix tests/,$(QUICK)) $(ARGS)

test-hosts: $(VENV)/.dev  ## Run MPI jobs on several hosts, which are network namespaces of this machine
	$(BIN)/python -m pytest tests/hetr/across_hosts.py $(ARGS)

test-windows test-arm: test-%: $(VENV)/.dev  ## Run kernel, op and checkpoint tests under Wine or qemu
	tests/platforms.sh $* $(ARGS)

lint: $(VENV)/.dev  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.dev  ## Try many new random programs
	AXGRAPH_FUZZ_EXAMPLES=2000 $(BIN)/python -m pytest -n 2 tests/transformers/test_random_programs.py tests/cpu $(ARGS)

bench: $(VENV)/.bench  ## Time training steps beside PyTorch, JAX and PyTensor; ARGS=models for whole models
	$(BIN)/python benchmarks/run.py $(ARGS)

bench-science: $(VENV)/.bench  ## Time linear algebra, per-sample gradients, sampling and sorting
	$(BIN)/python benchmarks/science.py $(ARGS)

reference: $(VENV)/.dev  ## Rewrite docs/reference.md from the docstrings
	$(BIN)/python docs/make_reference.py

# The tests of tests/gpu with more seeds, and every shared test that takes a transformer.
ON_GPU = AXGRAPH_GPU_SEEDS=12 $(BIN)/python -m pytest -n auto --transformer gpu -k "gpu and not flexgpu"

test-gpu: $(VENV)/.dev $(VENV)/.gpu  ## Run all tests of the gpu transformer on a device
	$(BIN)/python -c 'import axgraph.transformers as t; t.allocate_transformer("gpu")'
	$(ON_GPU) $(ARGS)

test-simulated: $(VENV)/.dev  ## Run the same tests in the simulation
	CUDA_VISIBLE_DEVICES= AXGRAPH_ALL_KERNELS=1 $(ON_GPU) $(ARGS)

bench-gpu: $(VENV)/.bench $(VENV)/.gpu  ## Time training steps on a GPU beside PyTorch
	$(BIN)/python benchmarks/gpu.py $(ARGS)

report-gpu: $(VENV)/.dev $(VENV)/.gpu  ## Test and time on a GPU in eight minutes, into gpu_report.txt
	$(BIN)/python benchmarks/gpu_report.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("axgraph needs Python 3.11 or later: run make PYTHON=/path/to/python")'
	$(PYTHON) -m venv $(VENV)

# Each of these files records that the extra of its name is installed.
$(VENV)/.demo $(VENV)/.dev $(VENV)/.bench $(VENV)/.gpu: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
