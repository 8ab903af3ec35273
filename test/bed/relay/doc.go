// Package relay stands between the proxy and a cluster, to count what passes and to break it.
//
// [TCP] breaks connections, and sees only bytes. [HTTP] ends TLS, and so can count and break requests and events.
// Each has an Endpoint to give to bed.StartProxy, or to the other:
//
//	requests := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
//	sockets := relay.StartTCP(t, requests.Endpoint)
//	proxy := bed.StartProxy(t, sockets.Endpoint)
//
//	requests.Use(relay.Answer(relay.Watches("configmaps").First(3), http.StatusServiceUnavailable))
//	requests.Filter(relay.Swallow(relay.Watches("configmaps").First(1), bed.Deleted))
//	sockets.Freeze()
//	lists := requests.Count(relay.FullLists("configmaps"))
//
// [HTTP.Use] acts on new requests. [HTTP.Filter] acts on the events of JSON watches, open ones too.
package relay
