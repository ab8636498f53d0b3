PREFIX ?= /usr/local
CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BUILT ?= $(TARGET)/release
VENV := $(TARGET)/prerequisites/venv/bin
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ROOT = $(DESTDIR)$(PREFIX)
CANDLE := --manifest-path examples/candle/Cargo.toml
CUBECL := --manifest-path tests/benches/cubecl/Cargo.toml
CHECK := accelport-hardware-check

# Its one argument is a recipe that needs the tests' Python environment.
with_python = @if [ -f $(VENV)/../requirements.txt ]; then set -ex; $(1); \
	else echo "skipped $@: its Python packages could not be installed"; [ -z "$$NO_SKIPS" ]; fi

.PHONY: run build test setup lint lint-python test-rust test-python wheel bench install header hardware-check
.NOTPARALLEL:

run: build
	@$(BUILT)/accelport

build:
	$(CARGO) build --release --locked

test: setup lint lint-python test-rust test-python

setup:
	tests/setup.sh $(TARGET)/prerequisites

lint:
	$(CARGO) fmt --all --check
	rustfmt --check --edition 2024 examples/candle/*.rs tests/benches/cubecl/*.rs
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(CARGO) clippy $(CANDLE) --target-dir $(TARGET)/candle --all-targets --locked -- -D warnings
	$(CARGO) clippy $(CUBECL) --target-dir $(TARGET) --all-targets --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --workspace --no-deps --locked

lint-python:
	$(call with_python,$(VENV)/ruff check; $(VENV)/ruff format --check; $(VENV)/mypy)

test-rust:
	$(CARGO) test --workspace --locked

test-python: wheel
	$(call with_python,$(VENV)/pip install -q --force-reinstall --no-deps $(TARGET)/wheel/*.whl; $(VENV)/pytest -ra)

wheel:
	rm -rf $(TARGET)/wheel
	$(call with_python,$(VENV)/pip wheel -q --no-deps -w $(TARGET)/wheel .)

# Every benchmark runs, and the status says whether any missed its target.
bench: setup wheel
	$(VENV)/pip install -q --force-reinstall --no-deps $(TARGET)/wheel/*.whl
	@$(CARGO) bench -q --locked --no-fail-fast -p accelport-tests --bench '*'; missed=$$?; \
	$(CARGO) bench -q --locked $(CUBECL) --target-dir $(TARGET) || missed=1; \
	$(VENV)/python tests/benches/frameworks.py || missed=1; exit $$missed

install: build
	install -D -m 755 -t "$(ROOT)/bin" $(BUILT)/accelport
	install -D -m 644 -t "$(ROOT)/lib" $(BUILT)/libaccelport.so
	install -D -m 644 -t "$(ROOT)/lib/accelport" $(BUILT)/libaccelport_plugin_*.so
	install -D -m 644 -t "$(ROOT)/include" core/capi/accelport.h sdk/c/accelport_plugin.h
	install -d "$(ROOT)/lib/pkgconfig"
	sed 's/@VERSION@/$(VERSION)/' core/capi/accelport.pc.in >"$(ROOT)/lib/pkgconfig/accelport.pc"

# Rewrites the plugins' C header from core/abi.
header:
	UPDATE_HEADER=1 $(CARGO) test -p accelport-tests is_up_to_date

hardware-check: setup wheel
	rm -rf $(TARGET)/$(CHECK)
	$(VENV)/pip install -q --no-compile --no-deps --target $(TARGET)/$(CHECK) $(TARGET)/wheel/*.whl
	install -D -t $(TARGET)/$(CHECK)/lib/accelport $(BUILT)/libaccelport_plugin_cuda.so
	cp tests/hardware/check.py $(TARGET)/$(CHECK)
	tar -C $(TARGET) -czf $(TARGET)/$(CHECK).tar.gz $(CHECK)
	@echo "On a machine with a GPU, unpack $(TARGET)/$(CHECK).tar.gz and run its check.py."
