{# A condition for the partitions that the event touched: all of them, unless it says otherwise. #}
{% macro touched(column) %}
  {% set event = var("event", {}) %}
  {% set partitions = event.get("summary", {}).get("partitions") %}
  {% if event.get("change") != "new_version" or partitions is none %}
    true
  {% else %}
    (false {% for partition in partitions %}
      {% if column not in partition %} or true
      {% elif partition[column] is none %} or {{ column }} is null
      {% else %} or {{ column }} = '{{ partition[column] | string | replace("'", "''") }}'
      {% endif %}
    {% endfor %})
  {% endif %}
{% endmacro %}
