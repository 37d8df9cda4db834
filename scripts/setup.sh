#!/bin/sh
# Installs what is missing for `make demo` (demo) or `make test` (test), and says what it does.
set -eu
cd "$(dirname "$0")/.."
apt="" brew=""

# need APT_PACKAGES BREW_FORMULA PROBE...
need() {
  packages=$1 formula=$2
  shift 2
  "$@" >/dev/null 2>&1 || { apt="$apt $packages" brew="$brew $formula"; }
}

step() {
  echo "setup: $*"
  "$@"
}

has_postgres() { command -v initdb || ls /usr/lib/postgresql/*/bin/initdb; }
has_redis() { command -v redis-server || command -v valkey-server; }
has_browser() { command -v chromium || command -v google-chrome || test -d "/Applications/Google Chrome.app"; }

need build-essential gcc command -v c++
need make make command -v make
need perl perl perl -MFindBin -e 1
need redis-server redis has_redis
if [ "$1" = test ]; then
  need default-jdk-headless openjdk javac -version
  need maven maven command -v mvn
  need postgresql postgresql has_postgres
  need "nodejs npm" node command -v npm
  need python3-venv python python3 -c "import ensurepip"
  need openssl openssl command -v openssl
  need chromium homebrew/cask/google-chrome has_browser
fi

# The lists are split into words on purpose.
# shellcheck disable=SC2086
if [ -z "$apt" ]; then
  :
elif command -v apt-get >/dev/null; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  step $sudo apt-get update -qq
  step $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $apt
elif command -v brew >/dev/null; then
  step brew install $brew
else
  echo "setup: neither apt nor Homebrew is here. Install these, and try again:$apt" >&2
  exit 1
fi

[ "$1" = test ] || exit 0
npm="npm install --silent --no-package-lock --no-audit --no-fund"
[ -d node_modules ] || step $npm
[ -d examples/kafkajs/node_modules ] || step $npm --prefix examples/kafkajs
[ -d examples/java/libs ] || step mvn -q -B -f examples/java dependency:copy-dependencies -DoutputDirectory=libs
[ -d .venv ] || step python3 -m venv .venv
[ -x .venv/bin/mypy ] || step .venv/bin/pip install -q -r examples/python/requirements.txt hdrhistogram ruff mypy
