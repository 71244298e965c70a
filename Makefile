ENV := $(CURDIR)/.conda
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

.PHONY: env demo test test-python test-r lint test-slow bench docs clean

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
	rm -rf "$(ENV)" "$(BOOTSTRAP)" build dist inst/python
