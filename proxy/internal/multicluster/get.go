package multicluster

import (
	"context"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

// serveObject answers a GET by name with the one match.
func serveObject(x *exchange) error {
	c := x.call()
	switch {
	case x.options.HasVersion():
		return expired("a GET of the fleet takes no resourceVersion but 0")
	case x.options.ResourceVersion == "0":
		c.values.Set("resourceVersion", "0")
	}
	match, err := onlyMatch(x, func(ctx context.Context, m Member) ([]byte, http.Header, error) {
		return x.read(ctx, m, c)
	})
	if err != nil {
		return err
	}
	if err := writeObject(x, match); err != nil {
		return fmt.Errorf("%s: %w", named([]string{match.Name}), err)
	}
	return nil
}

func writeObject(x *exchange, match reply[[]byte]) error {
	o, err := wire.JSONDocument(match.value)
	if err != nil {
		return err
	}
	if o.Type().Shape != wire.Table {
		deliver.MustBeWhole(deliver.Object(x.w, x.r.Request, o.Annotated(clusterAnnotation, match.Name), nil))
		return nil
	}
	list, err := (&wire.Decoder{Encoding: wire.JSON}).List(match.value)
	if err != nil {
		return err
	}
	table := wire.NewJoinedTable(clusterColumn)
	table.Include(list.Type)
	for i, row := range list.Items {
		list.Items[i] = table.Row(row.Annotated(clusterAnnotation, match.Name), match.Name)
	}
	list.Type = table.Type()
	deliver.MustBeWhole(deliver.List(x.w, x.r.Request, list, nil))
	return nil
}

// serveLog passes on the log of the one pod of that name.
func serveLog(x *exchange) error {
	match, err := onlyMatch(x, x.open)
	if err == nil {
		passOn(x.w, match)
	}
	return err
}

// serveFirst passes on the document of the first member, by name, that has it.
func serveFirst(x *exchange) error {
	// A client may keep a document with a hash for ever, and a server redirects from any hash but its own.
	x.values.Del("hash")
	all := gather(x.fan, documentTimeout(x), x.open)
	if err := all.failure(); err != nil {
		return err
	}
	x.warn(all.without(apierrors.IsNotFound).warnings())
	answered := all.answered()
	for _, other := range answered[1:] {
		other.release()
	}
	passOn(x.w, answered[0])
	return nil
}

// onlyMatch returns the reply of the one member that has the object, and warns of those that could not say.
func onlyMatch[T any](x *exchange, question ask[T]) (reply[T], error) {
	all := gather(x.fan, timeoutFor(x.options.RequestTimeout), question)
	if err := all.failure(); err != nil {
		return reply[T]{}, err
	}
	x.warn(all.without(apierrors.IsNotFound).warnings())
	matches := all.answered()
	if len(matches) == 1 {
		return matches[0], nil
	}
	conflict := answer.NewStatus(http.StatusConflict, fmt.Sprintf(
		"%s each have an object of this name: list with the field selector metadata.name, or %s",
		named(matches.names()), oneCluster))
	conflict.ErrStatus.Details = &metav1.StatusDetails{}
	for _, name := range matches.names() {
		cause := metav1.StatusCause{Type: metav1.CauseTypeFieldValueDuplicate, Field: clusterAnnotation, Message: name}
		conflict.ErrStatus.Details.Causes = append(conflict.ErrStatus.Details.Causes, cause)
	}
	return reply[T]{}, conflict
}
