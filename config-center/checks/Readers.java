import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import java.util.stream.Collectors;
import org.yaml.snakeyaml.Yaml;

/** Prints each file's values as one line of JSON, read by SnakeYAML or java.util.Properties. */
public class Readers {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            try (Reader reader = Files.newBufferedReader(Path.of(path))) {
                Properties properties = new Properties();
                boolean isYaml = path.endsWith(".yml");
                if (!isYaml) {
                    properties.load(reader);
                }
                Object values = isYaml ? new Yaml().load(reader) : properties;
                System.out.println(json(values));
            }
        }
    }

    static String json(Object value) {
        if (value instanceof Map<?, ?> map) {
            return map.entrySet().stream()
                .map(entry -> json(entry.getKey().toString()) + ":" + json(entry.getValue()))
                .collect(Collectors.joining(",", "{", "}"));
        }
        if (value instanceof String text) {
            return text.chars()
                .mapToObj(unit -> String.format("\\u%04x", unit))
                .collect(Collectors.joining("", "\"", "\""));
        }
        return String.valueOf(value);
    }
}
