PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test vectors test-arm lint

demo: .venv/.base
	$(BIN)/nnloop demo

test: .venv/.with-test
	$(BIN)/pytest -n auto

vectors: .venv/.with-test
	NNLOOP_COMPILED_VECTORS=1 $(BIN)/pytest -n auto tests/runtime/models/test_vectors.py

test-arm: .venv/.base
	tests/arm.sh

lint: .venv/.with-test .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.with-%: .venv/.base
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# Ray is large and listens widely, so it has its own environment and runs in a network namespace with only loopback.
RAY_BIN := .venv-ray/bin
ISOLATED := unshare --map-root-user --net $(RAY_BIN)/python tests/support/isolated_ray.py

.PHONY: test-ray bench-ray

test-ray: .venv-ray/.ready
	$(ISOLATED) $(RAY_BIN)/pytest --disable-warnings tests/cluster/ray_serve.py

bench-ray: .venv-ray/.ready
	$(ISOLATED) $(RAY_BIN)/python benchmarks/doors.py

.venv-ray/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-ray
	$(RAY_BIN)/pip install --quiet --editable '.[ray,http]' psutil pytest pytest-trio
	touch $@

.PHONY: docs
docs: .venv/.base
	{ sed '/^| Operation |/,$$d' docs/operations.md && $(BIN)/nnloop ops --markdown; } > docs/operations.md.new
	mv docs/operations.md.new docs/operations.md
