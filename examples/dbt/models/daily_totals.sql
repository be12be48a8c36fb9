-- The delete also clears a day that has lost all of its rows.
{{ config(
    materialized="incremental",
    incremental_strategy="append",
    pre_hook="{% if is_incremental() %} delete from {{ this }} where {{ touched('day') }} {% endif %}",
) }}

select day, sum(amount) as total, '{{ invocation_id }}' as built_by
from {{ source("lake", "orders") }}
{% if is_incremental() %} where {{ touched("day") }} {% endif %}
group by day
