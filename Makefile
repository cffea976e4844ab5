# Needs Python 3.11+, make and a C++ compiler. uv is installed into .tools if it is missing.
UV := $(shell command -v uv || echo .tools/uv/bin/uv)
DEMO_MODELS := hf://sentence-transformers/all-MiniLM-L6-v2 hf://distilbert/distilgpt2 hf://google-t5/t5-small
DEMO_ENCODER := Xenova/all-MiniLM-L6-v2

.PHONY: install demo test test-all lint figures

install: $(UV)
	$(UV) sync --locked $(SYNC_OPTIONS)

demo: $(UV)
	$(UV) run --locked --no-dev --extra encoder llme run $(DEMO_MODELS) --encoder $(DEMO_ENCODER) --out demo
	@for word in king Paris quickly; do echo; echo "$$word:"; $(UV) run --no-sync llme similar demo $$word -n 5 || exit; done

# The tests start many processes, and each would compile the package again if Python may not store bytecode.
unexport PYTHONDONTWRITEBYTECODE

# Two processes run the tests, so further threads would only wait for each other.
test test-all: export OPENBLAS_NUM_THREADS = 1

test: $(UV)
	$(UV) run --locked pytest -n 2 --dist loadgroup -m "not slow"

test-all: $(UV)
	$(UV) run --locked pytest -n 2 --dist loadgroup

lint: $(UV)
	$(UV) run --locked ruff check
	$(UV) run --locked ruff format --check
	$(UV) run --locked lint-imports
	$(UV) run --locked mypy

# Measures the docs' figures again: make figures SOURCES=DIR BENCHMARKS=DIR [PARTS="runs reading"]
figures: $(UV)
	$(UV) run --locked --group benchmarks benchmarks/figures.py $(PARTS) --sources $(SOURCES) --benchmarks $(BENCHMARKS)

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
