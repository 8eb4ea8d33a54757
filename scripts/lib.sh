# shellcheck shell=bash
# Functions shared by scripts/test and .ci/run. Source it from the repository's root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/latchkey

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# modules prints the directory of each Go module in the tree.
modules() {
	find . -name go.mod -not -path '*/testdata/*' -not -path './.*' -exec dirname {} \; | sort
}

# conda_client prints a program that can install from conda-forge, or fails.
conda_client() { type -P micromamba || type -P mamba || type -P conda; }

# from_conda NAME SPEC PROGRAM makes sure that $cache/NAME/bin/PROGRAM exists.
from_conda() {
	local prefix=$cache/$1 conda
	[ -x "$prefix/bin/$3" ] && return
	conda=$(conda_client) || die "installing $2 needs micromamba, mamba or conda"
	say "installing $2 from conda-forge into $prefix"
	rm -rf "$prefix" # what an interrupted install left
	"$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$2" >&2
}

apt_install() {
	say "installing $* with apt-get"
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >&2
}

# need_redis puts redis-server or valkey-server on the PATH. conda-forge comes
# first because it needs no root and changes nothing outside the cache.
need_redis() {
	PATH=$PATH:$cache/redis-server-8/bin:$cache/bin
	if [ -n "${LATCHKEY_REDIS_SERVER:-}" ] || have redis-server || have valkey-server; then
		return
	fi
	say "no redis-server or valkey-server on the PATH"
	if conda_client >/dev/null; then
		from_conda redis-server-8 'redis-server=8' redis-server
	elif have apt-get; then
		# The redis-server package is only a service and a link to this program.
		apt_install redis-tools
		mkdir -p "$cache/bin"
		ln -sf /usr/bin/redis-check-rdb "$cache/bin/redis-server"
	elif have dnf; then
		as_root dnf install --assumeyes valkey
	elif have brew; then
		brew install redis
	else
		die "install Redis 6.2 or later, or Valkey, and run this again"
	fi
}

# find_postgres puts PostgreSQL's server programs on the PATH, or fails.
find_postgres() {
	local dir
	have initdb && have postgres && return
	for dir in /usr/lib/postgresql/*/bin {/opt/homebrew,/usr/local}/opt/postgresql@*/bin "$cache/postgresql/bin"; do
		if [ -x "$dir/initdb" ]; then
			PATH=$PATH:$dir
			return
		fi
	done
	return 1
}

need_postgres() {
	find_postgres && return
	say "no PostgreSQL server found; the tests of examples/ledger need one"
	# Under root the server runs as another user, who cannot enter root's cache.
	if [ "$(id -u)" != 0 ] && conda_client >/dev/null; then
		from_conda postgresql postgresql initdb
	elif have apt-get; then
		# With no default cluster, the package has nothing to start on port 5432.
		local conf=/etc/postgresql-common/createcluster.d/latchkey.conf
		as_root mkdir -p "$(dirname "$conf")"
		echo 'create_main_cluster = false' | as_root tee "$conf" >/dev/null
		apt_install postgresql || true # reported below, once the setting is gone
		as_root rm "$conf"
	elif have dnf; then
		as_root dnf install --assumeyes postgresql-server
	elif have brew; then
		brew install postgresql@17
	fi
	find_postgres || die "install PostgreSQL, put its initdb on the PATH and run this again"
}

# go_test runs go test under the race detector, one package at a time so that
# leases do not run out for want of a core. When CI is set, a skip fails it.
go_test() {
	local run=(go test -race -count=1 -p=1 -timeout=20m)
	if [ -z "${CI:-}" ]; then
		"${run[@]}" "$@"
		return
	fi
	"${run[@]}" -v "$@" 2>&1 | awk '
		/^ *--- SKIP/ { skipped++ }
		!/^=== (RUN|PAUSE|CONT)|^ +--- PASS/ { print; fflush() }
		END { if (skipped) { print "error: " skipped " skipped, which fails in CI"; exit 1 } }'
}
