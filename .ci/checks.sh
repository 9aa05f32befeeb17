# The linters, and the checks of files that are not Go.

golangci_version=2.12.2
govulncheck_version=1.10.0
mypy_version=2.4.1
typescript_version=7.0.2

lint_go() {
	local prefix=$cache/golangci-lint-$golangci_version
	if [[ ! -x $prefix/bin/golangci-lint ]]; then
		# conda-forge's build takes seconds to fetch; compiling takes minutes.
		{ command -v micromamba >/dev/null &&
			flock "$work/conda.lock" micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "golangci-lint=$golangci_version"; } ||
			GOFLAGS=-race=false GOBIN=$prefix/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_version" ||
			return
	fi
	roomy "$prefix/bin/golangci-lint" run ./...
}

lint_python() {
	local files venv=$cache/mypy
	mapfile -t files < <(git ls-files '*.py' ':!test/')
	if ((${#files[@]} == 0)); then
		echo "no Python outside tests"
		return
	fi
	python3 -m venv "$venv" &&
		"$venv/bin/pip" install --quiet "mypy==$mypy_version" &&
		"$venv/bin/mypy" --strict --cache-dir "$venv/cache" "${files[@]}"
}

lint_java() {
	local dir out=$cache/java-lint
	mkdir -p "$out" || return
	for dir in test/clients/java test/clients/java/kafka; do
		mvn --batch-mode --quiet --file "$dir/pom.xml" dependency:build-classpath "-Dmdep.outputFile=$out/classpath.txt" &&
			javac -J-XX:TieredStopAtLevel=1 -Xlint:all -Werror -proc:none -cp "$(<"$out/classpath.txt")" -d "$out" "$dir"/*.java ||
			return
	done
}

test_monitoring() {
	local PATH=$PATH:$cache/promtool/usr/bin apt=(apt-get -qq -o "Dir::State::Lists=$work/apt")
	if ! command -v promtool >/dev/null; then
		mkdir -p "$cache/promtool" "$work/apt/partial" &&
			"${apt[@]}" update &&
			(cd "$work" && "${apt[@]}" download prometheus) &&
			dpkg-deb --fsys-tarfile "$work"/prometheus_*.deb | tar -x -C "$cache/promtool" ./usr/bin/promtool ||
			return
	fi
	promtool test rules deploy/prometheus/alerts_test.yml && go test -tags clients -run Promtool ./test/monitoring
}

lint_javascript() {
	local prefix=$cache/typescript-$typescript_version
	[[ -x $prefix/node_modules/.bin/tsc ]] ||
		npm install --silent --no-audit --no-fund --prefix "$prefix" "typescript@$typescript_version" ||
		return
	"$prefix/node_modules/.bin/tsc" --project internal/front/console
}

# Only a database that cannot be reached is a reason to skip. One that answers with an error fails the step.
vulnerabilities() {
	local database=${GOVULNDB:-https://vuln.go.dev} status
	curl --silent --show-error --fail --max-time 20 --output /dev/null "$database/index/db.json"
	status=$?
	case $status in
	0) GOFLAGS=-race=false roomy go run "golang.org/x/vuln/cmd/govulncheck@v$govulncheck_version" -db "$database" ./... ;;
	6 | 7 | 28) # No such host, no connection, no answer.
		echo "govulncheck did not run, since $database cannot be reached from here (curl's status $status)"
		return "$skipped"
		;;
	*) return 1 ;;
	esac
}

checks() {
	step lint_go
	step roomy go vet -tags clients ./...
	step lint_java
	step lint_javascript
	step lint_python
	step test_monitoring
	step vulnerabilities
}
