# A Spark Connect server, with Parquet tables in a Hive catalog on Derby.

spark_port=${MESH_TEST_SPARK_PORT:-15102}

install_spark() {
  conda_forge "$cache/spark/env" --no-deps pyspark=4.1.2
  command -v java >/dev/null && return
  conda_forge "$cache/spark/java" openjdk=17
  export JAVA_HOME=$cache/spark/java/lib/jvm
}

start_spark() {
  install_spark
  SPARK_HOME=$(find "$cache/spark/env" -maxdepth 4 -type d -name pyspark -print -quit)
  export SPARK_HOME SPARK_LOCAL_IP=127.0.0.1 TZ=UTC
  mkdir -p "$cache/spark/server" && cd "$cache/spark/server"
  # Streams end after 3 s instead of 2 minutes, so that tests have to reattach.
  # Tables are tiny, so generating code would take longer than it saves.
  # Derby gets no connection pool, because with one it hangs after repeated interrupts.
  detach spark bash "$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.SparkSubmit \
    --class org.apache.spark.sql.connect.service.SparkConnectServer \
    --master 'local[6]' --driver-memory 3g \
    --driver-java-options '-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m -XX:+UseParallelGC' \
    --conf spark.connect.grpc.binding.address=127.0.0.1 --conf spark.connect.grpc.binding.port="$spark_port" \
    --conf spark.connect.execute.reattachable.senderMaxStreamDuration=3s \
    --conf spark.driver.host=127.0.0.1 --conf spark.ui.enabled=false \
    --conf spark.sql.catalogImplementation=hive --conf spark.sql.warehouse.dir="$PWD/warehouse" \
    --conf spark.hadoop.datanucleus.connectionPoolingType=None \
    --conf spark.sql.shuffle.partitions=1 --conf spark.default.parallelism=1 --conf spark.log.level=WARN \
    --conf spark.sql.codegen.wholeStage=false --conf spark.sql.codegen.factoryMode=NO_CODEGEN \
    spark-internal
  wait_for spark spark_is_ready
}

stop_spark() { stop_detached spark; }
spark_is_ready() { port_is_open "$spark_port"; }
