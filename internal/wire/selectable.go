package wire

import "google.golang.org/protobuf/encoding/protowire"

// What a selector sees of a boolean or a number that a built-in object leaves out.
const (
	absentBoolean = "false"
	absentNumber  = "0"
)

type kind struct{ apiVersion, name string }

// fieldPath is where a value is in each encoding.
type fieldPath struct {
	json     string
	protobuf []protowire.Number
}

// selectableField is the first of its paths that has a value, or else absent.
type selectableField struct {
	paths  []fieldPath
	absent string
}

// IsSelectable reports whether Object.Field knows a label of a built-in kind. A given server may still refuse it.
func IsSelectable(apiVersion, kindName, label string) bool {
	_, known := selectableFields[kind{apiVersion, kindName}][label]
	return known
}

func str(json string, protobuf ...protowire.Number) selectableField {
	return selectableField{paths: []fieldPath{{json, protobuf}}}
}

func (f selectableField) absentAs(value string) selectableField {
	f.absent = value
	return f
}

func (f selectableField) or(other selectableField) selectableField {
	f.paths = append(f.paths, other.paths...)
	return f
}

type labels map[string]selectableField

// withReference adds the labels of an Event's ObjectReference.
func (l labels) withReference(name string, number protowire.Number) labels {
	for i, part := range []string{"kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath"} {
		l[name+"."+part] = str(name+"."+part, number, protowire.Number(i+1))
	}
	return l
}

var (
	resourceSlice = labels{
		"spec.driver":    str("spec.driver", 2, 1),
		"spec.pool.name": str("spec.pool.name", 2, 2, 1),
		"spec.nodeName":  str("spec.nodeName", 2, 3),
	}
	clusterTrustBundle    = labels{"spec.signerName": str("spec.signerName", 2, 1)}
	podCertificateRequest = labels{
		"spec.signerName": str("spec.signerName", 2, 1),
		"spec.podName":    str("spec.podName", 2, 2),
		"spec.nodeName":   str("spec.nodeName", 2, 6),
	}
)

// selectableFields follows each type's field label conversion and its registry's selectable fields,
// in Kubernetes' source up to 1.38.0-rc.0. Pods' status.podIPs is missing on purpose: the server accepts it,
// and never fills it. So are labels that a registry fills and no conversion accepts, such as spec.leaseName.
var selectableFields = map[kind]labels{
	{"v1", "Pod"}: {
		"spec.nodeName":            str("spec.nodeName", 2, 10),
		"spec.host":                str("spec.nodeName", 2, 10),
		"spec.restartPolicy":       str("spec.restartPolicy", 2, 3),
		"spec.schedulerName":       str("spec.schedulerName", 2, 19),
		"spec.serviceAccountName":  str("spec.serviceAccountName", 2, 8),
		"spec.hostNetwork":         str("spec.hostNetwork", 2, 11).absentAs(absentBoolean),
		"status.phase":             str("status.phase", 3, 1),
		"status.podIP":             str("status.podIP", 3, 6),
		"status.nominatedNodeName": str("status.nominatedNodeName", 3, 11),
	},
	{"v1", "Node"}:                  {"spec.unschedulable": str("spec.unschedulable", 2, 4).absentAs(absentBoolean)},
	{"v1", "Namespace"}:             {"status.phase": str("status.phase", 3, 1)},
	{"v1", "Service"}:               {"spec.clusterIP": str("spec.clusterIP", 2, 3), "spec.type": str("spec.type", 2, 4)},
	{"v1", "Secret"}:                {"type": str("type", 3)},
	{"v1", "ReplicationController"}: {"status.replicas": str("status.replicas", 3, 1).absentAs(absentNumber)},
	{"batch/v1", "Job"}:             {"status.successful": str("status.succeeded", 3, 5).absentAs(absentNumber)},
	{"v1", "Event"}: labels{
		"reason":             str("reason", 3),
		"type":               str("type", 9),
		"reportingComponent": str("reportingComponent", 14),
		"source":             str("source.component", 5, 1).or(str("reportingComponent", 14)),
	}.withReference("involvedObject", 2),
	{"events.k8s.io/v1", "Event"}: labels{
		"reason":              str("reason", 7),
		"type":                str("type", 11),
		"reportingController": str("reportingController", 4),
	}.withReference("regarding", 8),

	{"certificates.k8s.io/v1", "CertificateSigningRequest"}:   {"spec.signerName": str("spec.signerName", 2, 7)},
	{"certificates.k8s.io/v1", "ClusterTrustBundle"}:          clusterTrustBundle,
	{"certificates.k8s.io/v1beta1", "ClusterTrustBundle"}:     clusterTrustBundle,
	{"certificates.k8s.io/v1alpha1", "ClusterTrustBundle"}:    clusterTrustBundle,
	{"certificates.k8s.io/v1", "PodCertificateRequest"}:       podCertificateRequest,
	{"certificates.k8s.io/v1beta1", "PodCertificateRequest"}:  podCertificateRequest,
	{"certificates.k8s.io/v1alpha1", "PodCertificateRequest"}: podCertificateRequest,
	{"resource.k8s.io/v1", "ResourceSlice"}:                   resourceSlice,
	{"resource.k8s.io/v1beta2", "ResourceSlice"}:              resourceSlice,
	{"resource.k8s.io/v1beta1", "ResourceSlice"}:              resourceSlice,
}
