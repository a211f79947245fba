# Each target first sets up what it needs in $(VENV). To use another one: make test VENV=path

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)

CPP_SOURCES := $(wildcard cpp/*/*.[ch]pp cpp/kernels/*/*.[ch]pp tests/native/*.[ch]pp)

.NOTPARALLEL:  # two runs of pip must not share an environment
.PHONY: help build demo test lowest peers lint format docs sanitize portability windows-wheels windows distributions clean

help:  ## this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

build: $(VENV)/.has-runtime  ## compile the engine, or what has changed of it
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build $(VENV)/.has-demo  ## train a small network on handwritten digits
	$(BIN)/python examples/demo.py

PYTEST = --numprocesses=auto --maxprocesses=4 --max-worker-restart=0 $(PYTEST_ARGS)
test: build $(VENV)/.has-test  ## run the tests; PYTEST_ARGS="-k lstm" picks some
	$(BIN)/python -m pytest $(PYTEST)

LOWEST ?= build/lowest
lowest:  ## the tests on Python 3.11, with each dependency at its declared lower bound
	$(MAKE) VENV=$(LOWEST) $(LOWEST)/.has-lowest
	$(LOWEST)/bin/python setup.py --quiet build_ext --inplace
	PATH="$(abspath $(LOWEST))/bin:$$PATH" python -m pytest $(PYTEST)

peers: $(VENV)/.has-peers  ## install PyTorch, JAX, ONNX and MPI, without which some tests skip

lint: build peers $(VENV)/.has-test $(VENV)/.has-lint $(VENV)/.has-docs  ## ruff, clang-format, import-linter and mypy
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run -Werror $(CPP_SOURCES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(VENV)/.has-lint  ## lay out the Python and the C++
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP_SOURCES)

docs: build $(VENV)/.has-test $(VENV)/.has-docs  ## the manual and the reference as a site, in build/site
	$(BIN)/mkdocs build

# The instrumented engine is built in a copy of the tree, which leaves the normal one in place.
# Python is not instrumented, so the sanitizer, and the C++ library that it hooks, are preloaded.
COPIED := bench cpp docs examples grenade tests tools CHANGELOG.md LICENSE README.md pyproject.toml setup.py
sanitize: export PYTHONPATH := $(CURDIR)/build/sanitize
sanitize: $(VENV)/.has-test  ## the pool under ThreadSanitizer, the tests under ASan and UBSan (GCC)
	$(MAKE) -f tests/native/Makefile pool
	mkdir -p build/sanitize && cd build/sanitize && rm -rf $(COPIED)
	cp -Rp $(COPIED) build/sanitize
	cd build/sanitize && GRENADE_SANITIZE=address $(BIN)/python setup.py --quiet build_ext --inplace
	cd build/sanitize && ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	    LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	    $(BIN)/python -m pytest --capture=sys $(PYTEST)

portability: build  ## from x86-64 Linux: the kernels on NEON and Clang, exported C on Arm and WebAssembly
	$(MAKE) -f tests/native/Makefile neon clang march
	$(BIN)/python tools/check_c_targets.py

WINDOWS_PYTHONS ?= 3.12
windows-wheels: $(VENV)/.has-release  ## from x86-64 Linux: a wheel in dist/ for each of WINDOWS_PYTHONS
	$(BIN)/python tools/windows.py build $(WINDOWS_PYTHONS)

windows: windows-wheels  ## the same, and the tests on each wheel under wine
	$(BIN)/python tools/windows.py test $(WINDOWS_PYTHONS) --pytest="$(subst ",\",$(PYTEST))"

PYTHONS ?= $(BIN)/python
distributions: $(VENV)/.has-release  ## install the sdist, the wheel and HEAD on each of PYTHONS
	$(BIN)/python tools/check_distributions.py $(PYTHONS)

clean:  ## remove what was built, but not the virtual environment
	rm -rf build dist grenade.egg-info grenade/_native.*.so

# The .pth file lets the new environment import grenade from this checkout, in any directory.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
	    sys.exit("grenade needs Python 3.11 or later. Name one with: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)
	echo "$(CURDIR)" > "$$($(BIN)/python -c 'import site; print(*site.getsitepackages()[:1])')/grenade.pth"

$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement $@.txt
	@mv $@.txt $@
