package admin

import "slices"

// lackingRoutes are whole families of Pulsar's routes. One that is lacking among
// others that work is declared beside those.
var lackingRoutes = slices.Concat(
	lackingFamily("It runs no Pulsar Functions; run a consumer and a producer in a program of your own.",
		"/admin/v2/functions", "/admin/v3/functions", "/admin/v2/worker", "/admin/v2/worker-stats"),
	lackingFamily("It runs no Pulsar IO connectors; run one as a client of its own.",
		"/admin/v3/source", "/admin/v3/sources", "/admin/v3/sink", "/admin/v3/sinks"),
	lackingFamily("It stores no packages, since it runs no Functions or connectors.", "/admin/v3/packages"),
	lackingFamily("It has no transactions.", "/admin/v3/transactions"),
	lackingFamily("It has no resource groups; set rates on namespaces, topics or brokers.", "/admin/v2/resourcegroups"),
	lackingFamily("It has no scalable topics; use a partitioned topic.", "/admin/v2/scalable", "/admin/v2/segments"),
	lackingFamily("Its metadata is in etcd, and cannot be migrated to another kind of store.", "/admin/v2/metadata"),
	lackingFamily("It has no proxy; clients connect to the brokers.", "/proxy-stats"),
	lackingFamily("It has no v1 names, which hold a cluster; use tenant/namespace/topic under /admin/v2.",
		"/admin/properties", "/admin/namespaces", "/admin/persistent", "/admin/non-persistent", "/admin/clusters", "/admin/brokers",
		"/admin/broker-stats", "/admin/resource-quotas", "/admin/schemas", "/admin/functions", "/lookup/v2/destination"),
)

// Serves reports whether the paths with this first segment are the Server's to answer.
func Serves(first string) bool {
	return first == "admin" || first == "lookup" || first == "proxy-stats"
}

// lackingFamily refuses every request under some prefixes.
func lackingFamily(reason string, prefixes ...string) (all []route) {
	for _, prefix := range prefixes {
		all = append(all, lacking("GET PUT POST DELETE", prefix+"/"+rest, reason)...)
	}
	return all
}
