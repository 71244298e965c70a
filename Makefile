ENV := $(CURDIR)/.conda
WINDOWS := $(CURDIR)/.windows
WINDOWS_SECONDS := 1800
BOOTSTRAP := $(CURDIR)/.bootstrap
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
ifeq ($(CONDA),)
CONDA := $(BOOTSTRAP)/bin/micromamba
endif
CREATE := $(if $(filter micromamba,$(notdir $(CONDA))),create,env create)

# Everything runs in the environment, without activating it.
IN_ENV := env -u R_HOME -u PYTHONPATH PATH="$(ENV)/bin:$$PATH" CONDA_PREFIX="$(ENV)" \
	RETICULATE_PYTHON="$(ENV)/bin/python" R_LIBS_USER="$(ENV)/lib/R/library" PYTHONNOUSERSITE=1
SOURCES := DESCRIPTION NAMESPACE pyproject.toml $(wildcard R/*.R man/*.Rd) \
	$(shell find pycore rbridge -name '*.py' -o -name '*.R')

.PHONY: env demo test test-python test-r lint test-slow env-windows test-windows bench docs clean

env: $(ENV)/.installed

$(BOOTSTRAP)/bin/micromamba:
	python3 -m venv "$(BOOTSTRAP)/venv"
	"$(BOOTSTRAP)/venv/bin/pip" install --quiet py-rattler
	"$(BOOTSTRAP)/venv/bin/python" tools/bootstrap_micromamba.py "$(BOOTSTRAP)"

$(ENV)/.created: environment.yml | $(CONDA)
	rm -rf "$(ENV)"
	"$(CONDA)" $(CREATE) --quiet --yes --prefix "$(ENV)" --file environment.yml
	touch "$@"

$(ENV)/.installed: $(ENV)/.created $(SOURCES)
	$(IN_ENV) pip install --quiet --root-user-action ignore --no-deps --no-build-isolation -e .
	$(IN_ENV) R CMD INSTALL --clean --library="$(ENV)/lib/R/library" .
	touch "$@"

demo: env
	$(IN_ENV) python examples/flights/demo.py

test: lint test-python test-r

test-python: env
	$(IN_ENV) pytest -n 2 -m "not slow"

test-r: env
	$(IN_ENV) Rscript tools/test.R

lint: env
	$(IN_ENV) ruff check .
	$(IN_ENV) ruff format --check .
	$(IN_ENV) mypy
	$(IN_ENV) Rscript tools/lint.R

# Servers, clusters, long runs, and installing as users do.
test-slow: env
	$(IN_ENV) pip install --quiet --root-user-action ignore "ray>=2.40"
	$(IN_ENV) pytest -n 2 -m slow

# The core under wine, with Windows' own builds of Python and the packages: see docs/platforms.md.
env-windows: $(WINDOWS)/.created

# Wine 8 cannot run Python 3.12. It also lacks the library from which Rust code, such as polars,
# takes random bytes, so `ld` makes one that forwards to the older function for that.
$(WINDOWS)/.created: tests/windows/requirements.txt tests/windows/random.def | $(ENV)/.created
	@command -v wine >/dev/null || { echo "This needs wine: apt-get install wine wine64"; exit 1; }
	rm -rf "$(WINDOWS)"
	CONDA_SUBDIR=win-64 CONDA_OVERRIDE_WIN=10 \
		timeout --foreground 300 "$(CONDA)" create --quiet --yes --prefix "$(WINDOWS)/python" \
		--override-channels --channel conda-forge python=3.11
	rm -rf "$(WINDOWS)/python/lib"
	$(IN_ENV) timeout --foreground 300 pip install --quiet --root-user-action ignore --no-warn-conflicts \
		--no-compile --only-binary :all: --platform win_amd64 --python-version 3.11 \
		--target "$(WINDOWS)/python/Lib/site-packages" -r tests/windows/requirements.txt
	ld -m i386pep --shared -e 0 -o "$(WINDOWS)/python/bcryptprimitives.dll" tests/windows/random.def
	timeout --foreground 300 tools/wine-python -c "import twinset"
	touch "$@"

# For some of the tests only: make test-windows TESTS=tests/python/test_cache.py
test-windows: env env-windows
	trap 'WINEPREFIX="$(WINDOWS)/wine" wineserver -k || true' EXIT; trap 'exit 1' INT TERM; \
	$(IN_ENV) timeout --foreground 300 pytest tests/windows && \
	timeout --foreground $(WINDOWS_SECONDS) \
		tools/wine-python -m pytest -n 4 --dist worksteal -p no:cacheprovider -m "not slow" \
		$(or $(TESTS),tests/python pycore)

$(ENV)/.peers: $(ENV)/.created benchmarks/requirements.txt
	$(IN_ENV) pip install --quiet --root-user-action ignore -r benchmarks/requirements.txt
	touch "$@"

# For some of the suites only: make bench SUITES="memory workers"
bench: env $(ENV)/.peers
	$(IN_ENV) python benchmarks/run.py $(SUITES)

docs: $(ENV)/.created
	$(IN_ENV) Rscript -e 'roxygen2::roxygenise()'
	$(MAKE) env
	$(IN_ENV) python tools/manual.py

clean:
	rm -rf "$(ENV)" "$(BOOTSTRAP)" "$(WINDOWS)" build dist inst/python
