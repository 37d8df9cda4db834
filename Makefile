LAGBENCH = $(or $(CARGO_TARGET_DIR),target)/release/lagbench
PYTHON = PATH="$(CURDIR)/.venv/bin:$$PATH" LAGBENCH="$(LAGBENCH)" PYTHONPATH=benches python3
TRIALS = 100
FIRST_SEED = 0

.PHONY: demo dist docs test test-docs hunt-recipes lint laws soak soak-cures reference tables bench-agents bench-capture bench-cures bench-hunt bench-model bench-peers bench-targets tools

demo:
	scripts/setup.sh demo
	cargo run --release --locked -- run quickstart

dist:
	scripts/dist.sh

# Writes docs/reference.md from the code.
docs:
	UPDATE_DOCS=1 cargo test --release --locked --lib cli::reference

# Most tests wait on timeouts, so more run at once than there may be cores.
test:
	scripts/setup.sh test
	cargo test --release --locked -- --include-ignored --test-threads=4

test-docs: tools
	$(PYTHON) tests/manual.py

# Each scenario has one design's recipe for KafkaJS, Java and Python.
hunt-recipes: tools
	for scenario in examples/recipes/*.toml; do PATH="$(CURDIR)/.venv/bin:$$PATH" "$(LAGBENCH)" hunt $$scenario --budget 1h || exit; done

lint:
	scripts/setup.sh test
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- -D warnings
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy --strict examples/python examples/orders examples/mistakes examples/recipes/python benches
	$(PYTHON) benches/tables.py --check
	npx eslint .
	npx tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --module nodenext --types node --baseUrl examples/kafkajs/node_modules examples/kafkajs/consumer.js examples/recipes/kafkajs/*.js

laws:
	LAW_SEEDS=2000 cargo test --release --locked --lib laws -- --nocapture

soak: tools soak-cures
	$(PYTHON) tests/soak.py

soak-cures: tools
	$(PYTHON) tests/soak_cures.py $(TRIALS) $(FIRST_SEED)

reference: tools
	$(PYTHON) benches/reference.py

tables:
	$(PYTHON) benches/tables.py

bench-agents: tools
	$(PYTHON) benches/agents.py

bench-capture: tools
	$(PYTHON) benches/capture.py

bench-cures: tools
	$(PYTHON) benches/cures.py

bench-hunt: tools
	$(PYTHON) benches/hunt.py

bench-model: tools
	$(PYTHON) benches/model.py

bench-peers: tools
	$(PYTHON) benches/peers.py

bench-targets: tools
	$(PYTHON) benches/targets.py

tools:
	scripts/setup.sh test
	cargo build --release --locked
