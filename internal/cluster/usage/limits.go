package usage

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroupLimits returns the cores and the bytes of memory that this process's
// control groups allow, or 0 for no limit. A host may mix both versions.
func cgroupLimits(root fs.FS) (cores, memory float64) {
	groups, mounts := text(root, "proc/self/cgroup"), text(root, "proc/self/mountinfo")
	for _, dir := range cgroupDirs(groups, mounts, "") {
		quota, period, _ := strings.Cut(text(root, dir, "cpu.max"), " ")
		cores = tighter(cores, quotaCores(quota, period))
		memory = tighter(memory, positive(text(root, dir, "memory.max")))
	}
	for _, dir := range cgroupDirs(groups, mounts, "cpu") {
		cores = tighter(cores, quotaCores(text(root, dir, "cpu.cfs_quota_us"), text(root, dir, "cpu.cfs_period_us")))
	}
	for _, dir := range cgroupDirs(groups, mounts, "memory") {
		memory = tighter(memory, positive(text(root, dir, "memory.limit_in_bytes")))
	}
	return cores, memory
}

func quotaCores(quota, period string) float64 {
	if p := positive(period); p > 0 {
		return positive(quota) / p
	}
	return 0
}

// cgroupDirs returns the directory of this process's group for a version 1
// controller, or for version 2 if that is empty, and then its visible ancestors,
// whose limits bind too.
func cgroupDirs(groups, mounts, controller string) []string {
	group, ok := cgroupOf(groups, controller)
	if !ok {
		return nil
	}
	for line := range strings.Lines(mounts) {
		// id parent device root mount-point options... - type source options
		before, after, _ := strings.Cut(line, " - ")
		mount, filesystem := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(filesystem) < 3 {
			continue
		}
		isV2 := controller == "" && filesystem[0] == "cgroup2"
		isV1 := controller != "" && filesystem[0] == "cgroup" && listed(filesystem[2], controller)
		// A container often mounts only its own part of the hierarchy.
		below, inside := strings.CutPrefix(group+"/", strings.TrimSuffix(unescape(mount[3]), "/")+"/")
		if (!isV1 && !isV2) || !inside || strings.HasPrefix(below, "../") {
			continue
		}
		var dirs []string
		for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
			dirs = append(dirs, path.Join(".", unescape(mount[4]), dir))
			if dir == "/" {
				return dirs
			}
		}
	}
	return nil
}

func cgroupOf(groups, controller string) (string, bool) {
	for line := range strings.SplitSeq(groups, "\n") {
		// hierarchy:controllers:path
		if f := strings.SplitN(line, ":", 3); len(f) == 3 && listed(f[1], controller) {
			return f[2], true
		}
	}
	return "", false
}

func listed(commaSeparated, item string) bool {
	return slices.Contains(strings.Split(commaSeparated, ","), item)
}

// unescape reverses the octal escapes of mountinfo.
func unescape(s string) string {
	if plain, err := strconv.Unquote(`"` + s + `"`); err == nil {
		return plain
	}
	return s
}

// nicBitsPerSecond adds up the physical interfaces that are up. Virtual ones
// have no device, and claim speeds that mean nothing.
func nicBitsPerSecond(root fs.FS) float64 {
	devices, _ := fs.Glob(root, "sys/class/net/*/device") // Only a bad pattern fails.
	var megabits float64
	for _, device := range devices {
		if dir := path.Dir(device); text(root, dir, "operstate") == "up" {
			megabits += positive(text(root, dir, "speed"))
		}
	}
	return megabits * 1e6
}

// text returns a file's contents, or nothing if it cannot be read.
func text(root fs.FS, elem ...string) string {
	data, err := fs.ReadFile(root, path.Join(elem...))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

// positive parses a limit. The kernel's "max" and "-1" come out as 0.
func positive(s string) float64 {
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil {
		return 0
	}
	return float64(n)
}
