# The steps that build a release, and use it as its users would. The others need build_release.

compose_version=5.5.1
goreleaser_version=2.11.2
helm_version=4.2.0

# The release and the clone share one compile. It is a release's but for the optimiser, which would take half as long again.
release_flags="-trimpath '-gcflags=all=-N -l -dwarf=false -c=1' -ldflags=-s"

# It builds for this machine alone, since each other target compiles everything again.
build_release() {
	local goreleaser=$cache/goreleaser/bin/goreleaser
	conda goreleaser "$goreleaser_version" && "$goreleaser" check || return
	{
		sed -e 's/^\( *goos:\).*/\1 [linux]/' -e "s/^\( *goarch:\).*/\1 [$(go env GOARCH)]/" .goreleaser.yaml
		echo "dist: $work/dist"
	} >"$work/goreleaser.yaml"
	# GoReleaser reads the commit only if there is a remote.
	GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=remote.origin.url GIT_CONFIG_VALUE_0=$PWD \
		GOFLAGS=$release_flags roomy "$goreleaser" release --snapshot --config "$work/goreleaser.yaml" &&
		(cd "$work/dist" && sha256sum --check checksums.txt) &&
		mkdir "$work/archive" &&
		tar -x --strip-components 1 -C "$work/archive" -f "$work"/dist/*.tar.gz &&
		"$work/archive/geminga" version | grep -F "$(git rev-parse --short=7 HEAD)" &&
		(cd "$work/archive" && ls geminga LICENSE docs/install.md completions/geminga.{bash,zsh,fish})
}

deb_package() {
	provide ip iproute2 && provide systemd-analyze systemd &&
		"${as_root[@]}" .ci/install deb "$work"/dist/*.deb
}

clone_install() {
	provide ip iproute2 && git clone --quiet "file://$PWD" "$work/clone" &&
		"${as_root[@]}" .ci/install clone "$work/clone" "$(go env GOROOT)" "$(go env GOMODCACHE)" "$(go env GOCACHE)" "$release_flags"
}

# The archive's binary runs as the Dockerfile, the Compose file and the chart say.
deployments() {
	local tools=$cache/docker-compose/bin:$cache/kubernetes-helm/bin
	provide ip iproute2 && conda docker-compose "$compose_version" && conda kubernetes-helm "$helm_version" &&
		go test -tags clients -exec "${as_root[*]} 'PATH=$tools:$PATH' 'GEMINGA_TEST_BINARY=$work/archive/geminga'" ./test/deploy
}
