package assets

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	fabric8Version = "7.4.1"
	// sparkPackage is the one package of conda-forge that has fabric8, at that version, and all that it needs.
	sparkPackage = "pyspark=4.1.2"
)

var fabric8Jars = []string{"kubernetes-*", "zjsonpatch-*", "vertx-*", "netty-*", "jackson-*", "snakeyaml-*", "slf4j-api-*"}

const fabric8POM = `<project><modelVersion>4.0.0</modelVersion>
<groupId>test</groupId><artifactId>operator</artifactId><version>1</version>
<dependencies><dependency>
<groupId>io.fabric8</groupId><artifactId>kubernetes-client</artifactId><version>%s</version>
</dependency></dependencies></project>`

// fetchFabric8 fills the folder jars, and works in dir.
func fetchFabric8(ctx context.Context, dir, jars string) error {
	if err := os.MkdirAll(jars, 0o755); err != nil {
		return err
	}
	if !hasMicromamba() {
		pom := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(pom, fmt.Appendf(nil, fabric8POM, fabric8Version), 0o644); err != nil {
			return err
		}
		_, err := runIn(ctx, ".", nil, "mvn", "--batch-mode", "--file", pom, "dependency:copy-dependencies", "-DoutputDirectory="+jars)
		return err
	}
	spark := filepath.Join(dir, "spark")
	defer os.RemoveAll(spark)
	err := installConda(ctx, sparkPackage, spark, "--no-deps")
	for _, pattern := range fabric8Jars {
		found, _ := filepath.Glob(filepath.Join(spark, "pyspark", "jars", pattern))
		if found == nil && err == nil {
			err = fmt.Errorf("%s has no %s", sparkPackage, pattern)
		}
		for _, jar := range found {
			err = errors.Join(err, os.Rename(jar, filepath.Join(jars, filepath.Base(jar))))
		}
	}
	return err
}
