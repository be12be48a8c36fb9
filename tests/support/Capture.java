import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.util.Properties;

/** Runs Debezium with the properties in a file, and prints each record's value as a line. */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        Properties properties = new Properties();
        properties.load(new FileReader(arguments[0]));
        DebeziumEngine<ChangeEvent<String, String>> engine = DebeziumEngine.create(Json.class)
            .using(properties)
            .using((success, message, error) -> {
                System.err.println(message);
                if (error != null) error.printStackTrace();
                Runtime.getRuntime().halt(1);
            })
            .notifying(record -> System.out.println(record.value()))
            .build();
        engine.run();
    }
}
