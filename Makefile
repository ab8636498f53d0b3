PREFIX ?= /usr/local
CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BUILT ?= $(TARGET)/release

PREREQUISITES := $(TARGET)/prerequisites
VENV := $(PREREQUISITES)/venv/bin

.PHONY: run build test setup lint bench install header

run: build
	@$(BUILT)/accelport

build:
	$(CARGO) build --release --locked

test: setup lint
	$(CARGO) test --workspace --locked

setup:
	tests/setup.sh $(PREREQUISITES)

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --workspace --no-deps --locked

bench: setup build
	$(CARGO) bench --locked --no-fail-fast -p accelport-tests --bench '*'

install: build
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(BUILT)/accelport
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/accelport" $(BUILT)/libaccelport_plugin_*.so
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include" sdk/c/accelport_plugin.h

# Rewrites the C header from core/abi.
header:
	UPDATE_HEADER=1 $(CARGO) test --test e2e is_up_to_date
