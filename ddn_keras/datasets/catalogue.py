"""Where each UCI table comes from, whom to credit, and how its published file is laid out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """One UCI data set. `columns` names the features and then the `num_targets` targets."""

    title: str
    credit: str
    doi: str | None
    path: str
    columns: str
    num_rows: int
    num_targets: int
    # The sum of the columns' absolute means. Copies of a file differ in their bytes, so no hash would do.
    fingerprint: float
    licence: str = "CC BY 4.0"
    member: str | None = None  # the file inside a zip
    separator: str = ","
    header: bool = False
    positions: tuple[int, ...] | None = None  # where `columns` stand in the file, if not in order
    complete: bool = True  # then a row with an empty cell, which some copies have, is none of the table's
    group: str | None = None  # identifies related rows, and is no feature


UCI_TABLES = {
    "yacht": Source(
        title="Yacht Hydrodynamics",
        credit="J. Gerritsma, R. Onnink, A. Versluis",
        doi="10.24432/C5XG7R",
        path="00243/yacht_hydrodynamics.data",
        columns="buoyancy_position prismatic_coefficient length_displacement_ratio beam_draught_ratio "
        "length_beam_ratio froude_number residuary_resistance",
        num_rows=308,
        num_targets=1,
        fingerprint=25.66108,
        separator=r"\s+",
    ),
    "boston": Source(
        title="Boston Housing",
        credit="D. Harrison, D. L. Rubinfeld (1978), by way of StatLib",
        doi=None,
        path="housing/housing.data",
        columns="crime_rate large_lot_share industrial_share charles_river nitric_oxides rooms pre_1940_share"
        " employment_distance highway_access tax_rate pupil_teacher_ratio b lower_status_share "
        "median_value",
        num_rows=506,
        num_targets=1,
        fingerprint=933.4944,
        separator=r"\s+",
        licence="none stated",
    ),
    "concrete": Source(
        title="Concrete Compressive Strength",
        credit="I-Cheng Yeh",
        doi="10.24432/C5PK67",
        path="concrete/compressive/Concrete_Data.xls",
        columns="cement blast_furnace_slag fly_ash water superplasticizer coarse_aggregate fine_aggregate age"
        " compressive_strength",
        num_rows=1030,
        num_targets=1,
        fingerprint=2424.995,
        header=True,
    ),
    "fish": Source(
        title="QSAR Fish Toxicity",
        credit="D. Ballabio, M. Cassotti, V. Consonni, R. Todeschini",
        doi="10.24432/C5JG7B",
        path="00504/qsar_fish_toxicity.csv",
        columns="cic0 sm1_dz gats1i ndsch ndssc mlogp lc50",
        num_rows=908,
        num_targets=1,
        fingerprint=11.70866,
        separator=";",
    ),
    "energy": Source(
        title="Energy Efficiency",
        credit="A. Tsanas, A. Xifara",
        doi="10.24432/C51307",
        path="00242/ENB2012_data.xlsx",
        columns="relative_compactness surface_area wall_area roof_area overall_height orientation "
        "glazing_area glazing_area_distribution heating_load cooling_load",
        num_rows=768,
        num_targets=2,
        fingerprint=1226.268,
        header=True,
    ),
    "music": Source(
        title="Geographical Origin of Music",
        credit="F. Zhou",
        doi="10.24432/C5VK5D",
        path="00315/Geographical Original of Music.zip",
        columns=" ".join(f"audio_{i:02}" for i in range(1, 69)) + " latitude longitude",
        num_rows=1059,
        num_targets=2,
        fingerprint=66.52331,
        member="Geographical Original of Music/default_features_1059_tracks.txt",
    ),
    "power": Source(
        title="Combined Cycle Power Plant",
        credit="P. Tüfekci, H. Kaya",
        doi="10.24432/C5002N",
        path="00294/CCPP.zip",
        columns="ambient_temperature exhaust_vacuum ambient_pressure relative_humidity energy_output",
        num_rows=9568,
        num_targets=1,
        fingerprint=1614.89,
        member="CCPP/Folds5x2_pp.xlsx",
        header=True,
    ),
    "protein": Source(
        title="Physicochemical Properties of Protein Tertiary Structure",
        credit="P. Rana",
        doi="10.24432/C5QW3H",
        path="00265/CASP.csv",
        columns="total_surface_area nonpolar_exposed_area exposed_nonpolar_residue_fraction "
        "exposed_nonpolar_part_fraction mass_weighted_exposed_area exposed_area_deviation "
        "euclidean_distance secondary_structure_penalty spatial_distribution_constraints rmsd",
        num_rows=45730,
        num_targets=1,
        fingerprint=1385539.0,
        header=True,
        positions=(*range(1, 10), 0),
    ),
    "parkinsons": Source(
        title="Parkinsons Telemonitoring",
        credit="A. Tsanas, M. Little",
        doi="10.24432/C5ZS3N",
        path="parkinsons/telemonitoring/parkinsons_updrs.data",
        columns="subject_id age sex test_time jitter_percent jitter_abs jitter_rap jitter_ppq5 jitter_ddp "
        "shimmer shimmer_db shimmer_apq3 shimmer_apq5 shimmer_apq11 shimmer_dda nhr hnr rpde dfa ppe "
        "motor_updrs total_updrs",
        num_rows=5875,
        num_targets=2,
        fingerprint=253.4043,
        header=True,
        positions=(*range(4), *range(6, 22), 4, 5),
        group="subject_id",
    ),
    "skillcraft": Source(
        title="SkillCraft1 Master Table",
        credit="M. Blair, J. Thompson, A. Henrey, B. Chen",
        doi="10.24432/C5161N",
        path="00272/SkillCraft1_Dataset.csv",
        columns="league_index age hours_per_week total_hours apm select_by_hotkeys assign_to_hotkeys "
        "unique_hotkeys minimap_attacks minimap_right_clicks total_map_explored workers_made "
        "unique_units_made complex_units_made complex_abilities_used number_of_pacs gap_between_pacs "
        "action_latency actions_in_pac",
        num_rows=3395,
        num_targets=4,
        fingerprint=1261.626,
        complete=False,
        header=True,
        positions=(*range(1, 11), *range(15, 20), *range(11, 15)),
    ),
}
