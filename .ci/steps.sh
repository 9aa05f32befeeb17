# How steps are run, and how they get their tools.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/geminga
work=$(mktemp -d)
trap 'tail -v -n 40 "$work"/running.* 2>/dev/null; rm -rf "$work"' EXIT

# A step that cannot run here returns this, after a last line that says why.
skipped=77

step() {
	local start=$SECONDS log
	log=$(mktemp "$work/running.XXXXXX")
	echo "== $*" >"$log"
	"$@" >>"$log" 2>&1
	case $? in
	0) echo "== passed in $((SECONDS - start)) s: $*" ;;
	"$skipped") echo "== SKIPPED: $*: $(tail -n 1 "$log")" ;;
	*)
		cat "$log"
		echo "== FAILED in $((SECONDS - start)) s: $*"
		{ echo "== FAILED: $*"; awk -f .ci/essentials.awk "$log"; } >"$work/failed.${log##*.}"
		;;
	esac
	rm "$log"
}

conclude() {
	if compgen -G "$work/failed.*" >/dev/null; then
		printf '\nWhat failed, in short:\n'
		cat "$work"/failed.*
		exit 1
	fi
	echo "Everything passed in $SECONDS s."
	exit
}

# roomy trades memory for CPU. Tests and servers keep the usual collector.
roomy() { GOGC=400 GOMEMLIMIT=5GiB "$@"; }

# idly runs in the background, in the time that the tests spend waiting.
idly() { { renice -n 19 -p "$BASHPID" >/dev/null; "$@"; } & }

as_root=(env)
((EUID == 0)) || as_root=(sudo --non-interactive env)

# provide COMMAND PACKAGE... installs Debian's packages if the command is missing.
# Steps run side by side, and apt does not wait for itself.
provide() {
	local apt=(flock "$work/apt.lock" "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get -qq)
	command -v "$1" >/dev/null && return
	"${apt[@]}" update
	"${apt[@]}" install --no-install-recommends "${@:2}" >/dev/null
}

# conda PACKAGE VERSION installs conda-forge's package in $cache/PACKAGE, unless it is there.
conda() {
	compgen -G "$cache/$1/conda-meta/$1-$2-*" >/dev/null && return
	flock "$work/conda.lock" micromamba create --quiet --yes --prefix "$cache/$1" --channel conda-forge "$1=$2" && return
	echo "FAIL: cannot install $1 $2, which needs micromamba and conda-forge"
	return 1
}
