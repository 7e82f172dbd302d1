# Each target does its own set-up. It needs Python 3.11 or later; Kafka also needs Java 17 and Maven.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# The tests start many processes, and without cached bytecode each takes several times as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-vllm soak bench lint lint-queries lock install

demo: $(READY)
	$(BIN)/patmd demo

# With downloads off and an empty cache of models, a test that loads one and isn't marked `heavy` fails everywhere.
check: lint
	HF_HUB_OFFLINE=1 HF_HUB_CACHE=build/no-models $(BIN)/pytest -n 2 --dist worksteal -m "not heavy"

# Three at a time keep two cores busy, as many tests wait for a server.
test: $(READY)
	$(BIN)/pytest -n 3 --dist worksteal

# make test-vllm VLLM_URL=http://localhost:8000/v1
test-vllm: $(READY)
	@test -n "$(VLLM_URL)" || { echo "Name the server: make test-vllm VLLM_URL=http://localhost:8000/v1" >&2; exit 2; }
	VLLM_URL=$(VLLM_URL) $(BIN)/pytest tests/detector/models/test_contract.py -k vllm

soak: $(READY)
	$(BIN)/python -m tests.soak $(SOAK)

# make bench HARM_C=data/harm-c TEXTS=data VLLM_URL=http://localhost:8000/v1
bench: $(READY)
	$(BIN)/python -m benchmarks.speed $(if $(HARM_C),--harm-c $(HARM_C)) $(if $(TEXTS),--texts $(TEXTS)) \
		$(if $(VLLM_URL),--vllm $(VLLM_URL)) $(BENCH)

lint: lint-queries
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The import rules keep SQL libraries and tables in the store. The search finds SQL that is run with neither.
lint-queries: $(READY)
	$(BIN)/lint-imports
	@! grep -rnE --include='*.py' '\.(exec[a-z_]*|scalars?|cursor)\( *[a-z]*["'"'"']|connection\.[a-z_]+\(' \
		patmd detector kb_sync stream ops | grep -v '^detector/store/' || { echo "Move these queries to detector/store/." >&2; exit 1; }

lock: $(READY)
	$(BIN)/uv pip compile --system-certs -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev -o requirements.txt

install: $(READY)

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "patmd needs Python 3.11 or later: run make PYTHON=python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv $(VENV) && $(BIN)/pip install -q uv; }
	$(BIN)/uv pip install -q --system-certs -p $(VENV) -r requirements.txt -e .
	@touch $@
